"""A labelling session: a project, a model that learns in the background, and what to show of both."""
