from ordinal import ordinal

assert [ordinal(number) for number in (11, 22, 103, 112)] == ["11th", "22nd", "103rd", "112th"]
