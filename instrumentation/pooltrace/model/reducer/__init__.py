"""The state that events are applied to. It is changed and read only under the journal's lock."""
