"""The three MySQL drivers raise alike."""


def error_code(error: BaseException) -> str | None:
    number = error.args[0] if error.args else None
    from_driver = any(kind.__name__ == "MySQLError" for kind in type(error).__mro__)
    return str(number) if from_driver and type(number) is int and number > 0 else None
