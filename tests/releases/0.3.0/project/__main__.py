"""Deploys the game for the current stack. What it deploys is set in stacks/."""

import pulumi

from worldstack.components import program

pulumi.run(program)
