//! An in-process Apache RocketMQ name server and broker.
