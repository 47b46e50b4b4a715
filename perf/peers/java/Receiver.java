import java.io.BufferedOutputStream;
import java.io.Closeable;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** A running push consumer. */
final class Receiver implements MessageListenerConcurrently, Closeable {
    private final Tally tally;
    private final OutputStream file;
    private final DefaultMQPushConsumer consumer;

    Receiver(Job job, Tally tally) throws IOException, MQClientException {
        this.tally = tally;
        file = job.has("file") ? new BufferedOutputStream(new FileOutputStream(job.require("file")), 1 << 18) : null;
        consumer = configure(job);
        consumer.registerMessageListener(this);
        consumer.start();
        // On a busy machine the first rebalance may itself come later than a second.
        for (int ms : new int[] {250, 500, 1000, 2000, 4000}) {
            CompletableFuture.delayedExecutor(ms, TimeUnit.MILLISECONDS).execute(this::prodIfStuck);
        }
    }

    /**
     * The client drops the heartbeat that announces its first rebalance if the one from its start is
     * still in flight. The broker then refuses its pulls until the next, 30 s later. A rebalance that
     * comes before the first heartbeat finds no member, and behind a proxy no notice repeats it.
     */
    @SuppressWarnings("deprecation")
    private void prodIfStuck() {
        if (tally.isEmpty()) {
            MQClientInstance instance = consumer.getDefaultMQPushConsumerImpl().getmQClientFactory();
            instance.sendHeartbeatToAllBrokerWithLock();
            instance.rebalanceImmediately();
        }
    }

    private static DefaultMQPushConsumer configure(Job job) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(job.require("group"));
        consumer.setNamesrvAddr(job.require("name-server"));
        consumer.setMqClientApiTimeout(Peer.TIMEOUT_MS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(job.require("topic"), job.take("tags", "*"));
        consumer.setUseTLS(job.flag("tls"));
        job.apply("pop-ms", invisibleMs -> {
            // Only then does it ask the broker for the mode.
            consumer.setClientRebalance(false);
            consumer.setPopInvisibleTime(invisibleMs);
        });
        job.apply("threads", threads -> {
            consumer.setConsumeThreadMin(threads);
            consumer.setConsumeThreadMax(threads);
        });
        job.apply("callback-threads", consumer::setClientCallbackExecutorThreads);
        job.apply("pull-batch", messages -> {
            consumer.setPullBatchSize(messages);
            consumer.setPullBatchSizeInBytes(4 << 20);
        });
        job.apply("consume-batch", consumer::setConsumeMessageBatchMaxSize);
        job.apply("threshold", messages -> {
            consumer.setPopThresholdForQueue(messages);
            consumer.setPullThresholdForQueue(messages);
            consumer.setPullThresholdSizeForQueue(1024);
            consumer.setConsumeConcurrentlyMaxSpan(65_535);
        });
        job.finish();
        return consumer;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        if (file != null) {
            write(messages);
        } else {
            for (MessageExt message : messages) {
                tally.record(message.getBody());
            }
        }
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    /** One body a line, written before it is acknowledged, as `ringpull consume` does. */
    private synchronized void write(List<MessageExt> messages) {
        try {
            for (MessageExt message : messages) {
                file.write(message.getBody());
                file.write('\n');
            }
            file.flush();
            tally.skip(messages.size());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    @Override
    public void close() throws IOException {
        consumer.shutdown();
        if (file != null) {
            file.close();
        }
    }
}
