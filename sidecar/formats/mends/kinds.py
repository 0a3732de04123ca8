"""The kinds of slip that are mended. Their words go into the log and the metrics."""

from enum import StrEnum


class Mend(StrEnum):
    MARKUP = "markup"  # a marker was missing, surplus, stray or of another version
    UNMARKED = "unmarked"  # the whole answer was a call with no marker
    SYNTAX = "syntax"  # the arguments were not quite JSON
    NAME = "name"  # it differed from an offered tool's in case or prefix
    WRAPPER = "wrapper"  # the arguments stood inside another object
    TYPE = "type"  # a value's type contradicted the schema
    BLANK = "blank"  # an optional value that cannot be a string was left blank
    REPEAT = "repeat"  # a key came twice
