//! The bare-loop consumer against the mock, on a virtual clock, with bytes split at random.

mod faults;
mod groups;
mod records;
mod rig;
