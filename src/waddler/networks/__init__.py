"""The actor, the critic, the fixed wrappers around the actor, and the checkpoint format."""
