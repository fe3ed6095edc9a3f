//! The WebSub protocol (§4 and §5): what a request says, and what the hub asks of publishers and
//! callbacks. Nothing here stores anything; `service` puts these parts in order.

pub mod challenge;
pub mod credentials;
pub mod discovery;
pub mod form;
pub mod landing_pages;
pub mod request;
pub mod servers;
pub mod terms;
pub mod unusable;
