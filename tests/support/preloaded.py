"""What `support.cli` imports once."""

import gc

import worldstack.automation
import worldstack.automation.environments.registry
import worldstack.automation.rollback
import worldstack.cli.app  # noqa: F401
from worldstack.inputs.stack import StackConfig
from worldstack.inputs.tiers import Tier

for model in (Tier, StackConfig):
    model.model_rebuild()
gc.freeze()
