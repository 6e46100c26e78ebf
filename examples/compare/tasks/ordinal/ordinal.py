def ordinal(number):
    raise NotImplementedError
