import rates


def tax(price):
    return price * rates.RATE // 100
