"""A figure beside its target."""

import math


def verdict(what, figure, least=None, most=None):
    """Print the figure, and return whether it meets the target."""
    is_met = (least or -math.inf) <= figure <= (most or math.inf)
    target = f"at least {least}" if least else f"at most {most}"
    print(f"{what}: {figure:.2f} (target: {target}; {'met' if is_met else 'MISSED'})", flush=True)
    return is_met
