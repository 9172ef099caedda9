"""The exceptions for invalid user input. This module must stay importable on Python 3.12."""


class UserError(Exception):
    """An error in the user's files or options. The message names the input and the cause."""


class FileError(UserError):
    """A `UserError` with the message "{path}: {cause}", or "{path}, line {line_number}: {cause}".

    `raise_collected_errors` groups these errors by `cause`.
    """

    def __init__(self, path: object, cause: str, line_number: int | None = None) -> None:
        super().__init__(path, cause, line_number)  # Pickling and copying pass these back.
        self.location = str(path) if line_number is None else f"{path}, line {line_number}"
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"
