"""Whether a run may go ahead: pure functions of the plan, the record, and the facts that were observed."""
