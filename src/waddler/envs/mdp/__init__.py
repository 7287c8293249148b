"""The components of a task: rewards, terminations, observations, commands, events and curricula."""
