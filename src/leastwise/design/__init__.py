"""From a formula to a frozen recipe, and from the recipe to blocks of the design matrix."""
