"""An API as a source."""
