//! Firmware's consumer and producer against the mock, on a virtual clock, with bytes split at random.

mod compressed;
mod faults;
mod groups;
mod late;
mod nal;
mod proxy;
mod publishing;
mod records;
mod rig;
mod smoltcp;
