
-- Whether the event creates, updates or deletes an entity, where that is known.
ALTER TABLE hub_events ADD COLUMN change TEXT;
ALTER TABLE hub_archive ADD COLUMN change TEXT;
ALTER TABLE hub_set_aside ADD COLUMN change TEXT;
