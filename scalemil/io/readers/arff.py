def is_arff(file):
    return False
