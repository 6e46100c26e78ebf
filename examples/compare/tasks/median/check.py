from median import median

assert median([3, 1, 2]) == 2
