"""Reading YAML into a validated, immutable Project.

Start at `loader`. Most other modules define the sections of a project file, as subclasses of `model.Model`.
"""
