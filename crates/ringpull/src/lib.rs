//! A thread-per-core push consumer for Apache RocketMQ.
