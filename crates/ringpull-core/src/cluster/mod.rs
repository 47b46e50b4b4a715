//! Where topics live: routes, and the name servers that give them.

mod route;

pub use route::{BrokerRoute, Route, RouteReading};
