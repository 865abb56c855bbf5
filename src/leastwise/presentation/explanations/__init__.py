"""The wording of `leastwise.effects`: sentences in the units of the user's columns."""
