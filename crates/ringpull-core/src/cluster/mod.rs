//! Where topics live: routes, the name servers that give them, and the brokers' addresses. Nothing
//! here knows of consumer groups.

mod brokers;
mod lookup;
mod mapping;
mod route;

pub(crate) use brokers::{Broker, Brokers};
pub(crate) use lookup::{Lookup, Miss};
pub use mapping::{LOGICAL_PREFIX, Mapping};
pub use route::{BrokerRoute, Route, RouteReading};
