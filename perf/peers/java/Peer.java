import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The Apache RocketMQ Java push consumer as a contestant. perf/README.md gives the protocol.
 * After its first job it reads more from standard input, one a line, so that the JIT stays warm.
 */
public final class Peer implements MessageListenerConcurrently {
    private static final long ODD = 0x5851F42D4C957F2DL;

    private final Map<String, String> job = new HashMap<>();
    private final AtomicLong total = new AtomicLong();
    private final int count;
    private final int warm;
    private final long sleepNs;
    private final long[] latenciesNs;
    private final OutputStream file;

    private Peer(String[] arguments) throws IOException {
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            job.put(pair[0], pair[1]);
        }
        count = Integer.parseInt(require("count"));
        warm = Integer.parseInt(require("warm"));
        sleepNs = Long.parseLong(Objects.requireNonNullElse(job.remove("sleep-ms"), "0")) * 1_000_000;
        latenciesNs = new long[Boolean.parseBoolean(job.remove("timed")) ? count : 0];
        String path = job.remove("file");
        file = path == null ? null : new BufferedOutputStream(new FileOutputStream(path), 1 << 18);
    }

    public static void main(String[] arguments) throws IOException, MQClientException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        new Peer(arguments).run(input);
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            new Peer(line.split("\t")).run(input);
        }
        System.exit(0);
    }

    private void run(BufferedReader input) throws IOException, MQClientException {
        mark(0);
        DefaultMQPushConsumer consumer = configure();
        consumer.start();
        // On a busy machine the first rebalance may itself come later than a second.
        for (int ms : new int[] {250, 500, 1000, 2000, 4000}) {
            CompletableFuture.delayedExecutor(ms, TimeUnit.MILLISECONDS)
                .execute(() -> repeatHeartbeatIfStuck(consumer));
        }
        input.readLine();
        consumer.shutdown();
        if (file != null) {
            file.close();
        }
        // Collect now, so that this run's garbage is not charged to the next.
        System.gc();
        long sum = total.get();
        System.out.printf("{\"count\":%d,\"checksum\":%d,\"latencies_ns\":%s}%n",
            (int) sum, sum >>> 32, Arrays.toString(latenciesNs));
    }

    /**
     * The client drops the heartbeat that announces its first rebalance if the one from its start is
     * still in flight. The broker then refuses its pulls until the next, 30 s later.
     */
    @SuppressWarnings("deprecation")
    private void repeatHeartbeatIfStuck(DefaultMQPushConsumer consumer) {
        if (total.get() == 0) {
            consumer.getDefaultMQPushConsumerImpl().getmQClientFactory().sendHeartbeatToAllBrokerWithLock();
        }
    }

    private DefaultMQPushConsumer configure() throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(require("group"));
        consumer.setNamesrvAddr(require("name-server"));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(require("topic"), Objects.requireNonNullElse(job.remove("tags"), "*"));
        consumer.setUseTLS(Boolean.parseBoolean(job.remove("tls")));
        consumer.registerMessageListener(this);
        apply("threads", threads -> {
            consumer.setConsumeThreadMin(threads);
            consumer.setConsumeThreadMax(threads);
        });
        apply("callback-threads", consumer::setClientCallbackExecutorThreads);
        apply("pull-batch", messages -> {
            consumer.setPullBatchSize(messages);
            consumer.setPullBatchSizeInBytes(4 << 20);
        });
        apply("consume-batch", consumer::setConsumeMessageBatchMaxSize);
        apply("threshold", messages -> {
            consumer.setPullThresholdForQueue(messages);
            consumer.setPullThresholdSizeForQueue(1024);
            consumer.setConsumeConcurrentlyMaxSpan(65_535);
        });
        if (!job.isEmpty()) {
            throw new IllegalArgumentException("unknown settings " + job.keySet());
        }
        return consumer;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        if (file != null) {
            write(messages);
        } else {
            for (MessageExt message : messages) {
                record(ByteBuffer.wrap(message.getBody()));
            }
        }
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    private void record(ByteBuffer body) {
        long enteredNs = latenciesNs.length > 0 ? nowNs() : 0;
        long spread = body.getLong(0) * ODD;
        int seen = (int) total.addAndGet((spread ^ spread >>> 32) * ODD & ~0xFFFFFFFFL | 1);
        if (seen <= latenciesNs.length) {
            latenciesNs[seen - 1] = enteredNs - body.getLong(8);
        }
        if (seen == 1 || seen == warm || seen == count) {
            mark(seen);
        }
        if (sleepNs > 0) {
            long end = System.nanoTime() + sleepNs;
            for (long left = sleepNs; left > 0; left = end - System.nanoTime()) {
                LockSupport.parkNanos(left);
            }
        }
    }

    /** One body a line, written before it is acknowledged, as `ringpull consume` does. */
    private synchronized void write(List<MessageExt> messages) {
        try {
            for (MessageExt message : messages) {
                file.write(message.getBody());
                file.write('\n');
            }
            file.flush();
            total.addAndGet(messages.size());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private String require(String key) {
        return Objects.requireNonNull(job.remove(key), key + " is missing");
    }

    private void apply(String key, IntConsumer setter) {
        String value = job.remove(key);
        if (value != null) {
            setter.accept(Integer.parseInt(value));
        }
    }

    private static long nowNs() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000 + now.getNano();
    }

    private static void mark(int seen) {
        long atNs = nowNs();
        System.out.println(new StringBuilder("{\"seen\":").append(seen).append(",\"at_ns\":").append(atNs).append('}'));
    }
}
