import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Sends numbered messages with Apache's producer. */
public final class Producer {
    private static final String USAGE = """
        Sends numbered messages; within a queue the numbers ascend. The last line is
        {"sent":{"first":F,"count":N,"checksum":SUM_OF_NUMBERS,"resent":R}}.
          --topic NAME            required
          --count N               default 1; with --until-stopped, no limit
          --until-stopped         stop at the end of stdin, or on SIGTERM
          --first N               the first number (default 0)
          --size BYTES            pad bodies with letters to this size
          --text                  write the number in decimal, not as 8 bytes big-endian
          --tags LIST             message n gets tag n mod length of this comma-separated list
          --keys N                message n gets the key "key-" + n mod N
          --sharding-keys N       the same as a sharding key, which also chooses the queue
          --by-hash               with --sharding-keys: Apache's hash selector chooses it
          --property KEY=VALUE    repeatable; {n} in the value stands for the number
          --queue INDEX           use one queue of the sorted route (default: round robin)
          --batch N               messages in a request (default 1)
          --in-flight N           requests at once, one for a queue at most (default 4)
          --rate N                messages a second
          --compression CODEC     zlib, lz4 or zstd, for bodies of any size; not for batches
          --delay-level N
          --timer-ms N            deliver this much later (5.x)
          --transaction OUTCOME   commit or rollback; the producer chooses the queue
          --resend-seconds N      resend after a failure for so long; this may store it twice
          --receipts              print a line for each request that was stored
          --then                  begins another whole set of options, to run in the same JVM
        """ + Driver.CONNECTION_USAGE;

    private final Options options;
    private final TransactionMQProducer producer;
    private final AtomicLong resent = new AtomicLong();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private final String topic;
    private final String[] tags;
    private final int size;

    private Producer(Options options) {
        this.options = options;
        topic = options.required("topic");
        tags = options.has("tags") ? options.required("tags").split(",", -1) : null;
        size = options.integer("size", 0);
        if (options.has("batch") && (options.has("transaction") || options.has("compression")
            || options.has("sharding-keys") && !options.has("queue"))) {
            throw new IllegalArgumentException(
                "--batch excludes --transaction, --compression, and --sharding-keys without --queue");
        }
        String codec = options.text("compression", "zlib").toUpperCase(Locale.ROOT);
        System.setProperty("rocketmq.message.compressType", codec);
        producer = new TransactionMQProducer("test-producer", Driver.credentials(options));
        Driver.configure(producer, options);
        producer.setSendMsgTimeout(60_000);
        if (options.has("resend-seconds")) {
            // The broker may come back at another address.
            producer.setPollNameServerInterval(1000);
        }
        producer.setCompressMsgBodyOverHowmuch(options.has("compression") ? 0 : Integer.MAX_VALUE);
        producer.setTransactionListener(new FixedOutcome(options.text("transaction", "commit")));
    }

    public static void main(String[] arguments) {
        Driver.run(() -> {
            int start = 0;
            for (int end = 0; end <= arguments.length; end++) {
                if (end == arguments.length || arguments[end].equals("--then")) {
                    new Producer(new Options(USAGE, Arrays.copyOfRange(arguments, start, end))).run();
                    start = end + 1;
                }
            }
        });
    }

    private void run() throws Exception {
        boolean untilStopped = options.has("until-stopped");
        CountDownLatch stop = untilStopped ? Driver.stopRequest() : new CountDownLatch(1);
        producer.start();
        List<MessageQueue> queues = new ArrayList<>(route());
        Collections.sort(queues);
        if (options.has("namespace")) {
            // A batch is sent to the queue as given, with no prefix added.
            queues.forEach(queue -> queue.setTopic(options.required("namespace") + "%" + topic));
        }
        // A queue always uses the same lane, which keeps it in order.
        List<ExecutorService> lanes = new ArrayList<>();
        for (int i = 0; i < options.integer("in-flight", 4); i++) {
            lanes.add(Executors.newSingleThreadExecutor());
        }
        Semaphore window = new Semaphore(4 * lanes.size());
        long first = options.number("first", 0);
        long limit = options.number("count", untilStopped ? Long.MAX_VALUE : 1);
        long rate = options.number("rate", 0);
        Driver.report("started", producer.buildMQClientId());

        long began = System.nanoTime();
        long count = 0;
        for (long request = 0; count < limit && failure.get() == null; request++) {
            long due = rate == 0 ? began : began + (long) (count * 1e9 / rate);
            if (stop.await(due - System.nanoTime(), TimeUnit.NANOSECONDS)) {
                break;
            }
            long from = first + count;
            long length = Math.min(options.number("batch", 1), limit - count);
            long turn = options.has("sharding-keys") ? from % options.number("sharding-keys", 1) : request;
            int index = options.integer("queue", (int) (turn % queues.size()));
            MessageQueue queue = queues.get(index);
            window.acquire();
            lanes.get(index % lanes.size()).execute(() -> {
                try {
                    if (failure.get() == null) {
                        sendPatiently(from, length, queue);
                    }
                } catch (Exception thrown) {
                    failure.compareAndSet(null, thrown);
                } finally {
                    window.release();
                }
            });
            count += length;
        }
        window.acquire(4 * lanes.size());
        if (failure.get() != null) {
            throw failure.get();
        }
        producer.shutdown();
        long checksum = first * count + count * (count - 1) / 2;
        Driver.report("sent", Map.of("first", first, "count", count, "checksum", checksum, "resent", resent.get()));
    }

    // The look-up has a fixed time-out, which a cold JVM on a busy machine can miss.
    private List<MessageQueue> route() throws MQClientException {
        for (int attempt = 1; ; attempt++) {
            try {
                return producer.fetchPublishMessageQueues(topic);
            } catch (MQClientException thrown) {
                if (attempt == 10 || !(thrown.getCause() instanceof RemotingException)) {
                    throw thrown;
                }
            }
        }
    }

    private void sendPatiently(long from, long length, MessageQueue queue) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(options.number("resend-seconds", 0));
        while (true) {
            try {
                SendResult result = send(from, length, queue);
                if (options.has("receipts")) {
                    Driver.report("receipt", Map.of(
                        "sequence", from,
                        "broker", result.getMessageQueue().getBrokerName(),
                        "queue_id", result.getMessageQueue().getQueueId(),
                        "offset", result.getQueueOffset(),
                        "id", result.getMsgId(),
                        "offset_id", String.valueOf(result.getOffsetMsgId())));
                }
                return;
            } catch (MQClientException | MQBrokerException | RemotingException thrown) {
                if (System.nanoTime() - deadline >= 0) {
                    throw thrown;
                }
                resent.addAndGet(length);
                Thread.sleep(200);
            }
        }
    }

    private SendResult send(long from, long length, MessageQueue queue)
        throws MQClientException, MQBrokerException, RemotingException, InterruptedException {
        if (options.has("transaction")) {
            return producer.sendMessageInTransaction(message(from), null);
        }
        if (options.has("by-hash")) {
            Message message = message(from);
            return producer.send(message, new SelectMessageQueueByHash(), message.getProperty("__SHARDINGKEY"));
        }
        if (!options.has("batch")) {
            return producer.send(message(from), queue);
        }
        List<Message> batch = new ArrayList<>();
        for (long sequence = from; sequence < from + length; sequence++) {
            batch.add(message(sequence));
        }
        return producer.send(batch, queue);
    }

    private Message message(long sequence) {
        Message message = new Message(topic, Bodies.make(sequence, size, options.has("text")));
        if (tags != null && !tags[(int) (sequence % tags.length)].isEmpty()) {
            message.setTags(tags[(int) (sequence % tags.length)]);
        }
        if (options.has("keys")) {
            message.setKeys("key-" + sequence % options.number("keys", 1));
        }
        if (options.has("sharding-keys")) {
            MessageAccessor.putProperty(message, "__SHARDINGKEY", "key-" + sequence % options.number("sharding-keys", 1));
        }
        if (options.has("delay-level")) {
            message.setDelayTimeLevel(options.integer("delay-level", 0));
        }
        if (options.has("timer-ms")) {
            MessageAccessor.putProperty(message, "TIMER_DELAY_MS", options.required("timer-ms"));
        }
        for (String property : options.all("property")) {
            String[] pair = property.split("=", 2);
            MessageAccessor.putProperty(message, pair[0], pair[1].replace("{n}", Long.toString(sequence)));
        }
        return message;
    }

    /** Ends every transaction the same way. */
    private static final class FixedOutcome implements TransactionListener {
        private final LocalTransactionState outcome;

        FixedOutcome(String name) {
            outcome = LocalTransactionState.valueOf(name.toUpperCase(Locale.ROOT) + "_MESSAGE");
        }

        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return outcome;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return outcome;
        }
    }
}
