//! `hub.history`: the publisher's own Observations first, and then live events.

mod faults;
mod listing;
mod other_readers;
mod seam;
mod shortfall;
mod site;
