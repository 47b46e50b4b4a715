//! The `rocketmq-client-rust` push consumer as a contestant.
#![recursion_limit = "512"]

#[allow(dead_code, reason = "the floor's part is not needed here")]
#[path = "../../../src/contestant.rs"]
mod contestant;

use contestant::{Failure, Job, Tally};
use rocketmq_client_rust::{
    ClientConfig, ClientResult, ClientRuntime, ClientRuntimeConfig, ConsumeConcurrentlyContext,
    ConsumeConcurrentlyStatus, ConsumerTuningProfile, DefaultMQPushConsumer, MQPushConsumer,
    MessageListenerConcurrently, TelemetryHandle,
};
use rocketmq_model::common::consumer::consume_from_where::ConsumeFromWhere;
use rocketmq_model::common::message::message_ext::MessageExt;
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner};

struct Listener(&'static Tally);

impl MessageListenerConcurrently for Listener {
    fn consume_message(
        &self,
        messages: &[&MessageExt],
        _: &ConsumeConcurrentlyContext,
    ) -> ClientResult<ConsumeConcurrentlyStatus> {
        for message in messages {
            self.0.record(&message.body().unwrap_or_default());
        }
        Ok(ConsumeConcurrentlyStatus::ConsumeSuccess)
    }
}

fn runtime_config(job: &mut Job) -> Result<RuntimeConfig, Failure> {
    let mut config = RuntimeConfig::default();
    if let Some(threads) = job.take("io-threads")? {
        config.worker_threads = threads;
    }
    // Listeners run in the metadata lane, whose width limits them whatever `threads` says.
    if let Some(width) = job.take::<usize>("lane")? {
        config.max_blocking_threads += width;
        config.blocking_lane_policies.metadata_io.max_concurrency = width;
        config.blocking_lane_policies.metadata_io.max_queue_depth = 65_536;
    }
    Ok(config)
}

fn main() -> Result<(), Failure> {
    let mut job = Job::from_args()?;
    let tally = &*Box::leak(Box::new(Tally::begin(&mut job)?));
    let owner = RuntimeOwner::plan(runtime_config(&mut job)?)?.build()?;
    let runtime = ClientRuntime::try_new(
        owner.root_context().component("client"),
        ClientRuntimeConfig::default(),
        TelemetryHandle::noop(),
    )?;

    let mut config = ClientConfig::default();
    if job.take("tls")? == Some(true) {
        config.set_use_tls(true);
        config.set_tls_test_mode_enable(true);
    }
    // A shard lets 4,096 pulls a second through. It drops any more, and their queues then stop for good.
    if let Some(shards) = job.take("shards")? {
        config.set_pull_message_service_shards(shards);
    }
    let mut builder = DefaultMQPushConsumer::builder(runtime)
        .client_config(config)
        .consumer_group(job.require::<String>("group")?)
        .name_server_addr(job.require::<String>("name-server")?)
        .consume_from_where(ConsumeFromWhere::ConsumeFromFirstOffset);
    if let Some(profile) = job.take::<String>("profile")? {
        builder = builder.tuning_profile(match profile.as_str() {
            "low-latency" => ConsumerTuningProfile::LowLatency,
            "throughput" => ConsumerTuningProfile::Throughput,
            _ => return Err(format!("unknown profile {profile}").into()),
        });
    }
    if let Some(threads) = job.take("threads")? {
        builder = builder
            .consume_thread_min(threads)
            .consume_thread_max(threads);
    }
    if let Some(messages) = job.take("pull-batch")? {
        builder = builder
            .pull_batch_size(messages)
            .pull_batch_size_in_bytes(4 << 20);
    }
    if let Some(messages) = job.take("consume-batch")? {
        builder = builder.consume_message_batch_max_size(messages);
    }
    if let Some(messages) = job.take("threshold")? {
        builder = builder
            .pull_threshold_for_queue(messages)
            .pull_threshold_size_for_queue(1024)
            .consume_concurrently_max_span(65_535);
    }
    let topic: String = job.require("topic")?;
    let tags = job.take("tags")?.unwrap_or_else(|| String::from("*"));
    job.finish()?;

    let _consumer = owner.block_on(async {
        let mut consumer = builder.build();
        consumer.subscribe(topic.as_str(), tags.as_str()).await?;
        consumer.register_message_listener_concurrently(Listener(tally));
        consumer.start().await?;
        ClientResult::Ok(consumer)
    })?;
    tally.report_when_asked()?;
    std::process::exit(0)
}
