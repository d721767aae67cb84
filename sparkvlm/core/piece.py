"""Keeps what a user wrote apart from a prompt's markup."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    """A part of a prompt. Only in markup do special-token strings count as special tokens."""

    text: str
    markup: bool


class Cell(str):
    """A row's text from a table. It is markup only where the program asks for the prompt format `raw`."""
