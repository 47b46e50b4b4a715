import java.lang.reflect.Method;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Apache's push consumer, reporting all that it sees. */
public final class Consumer {
    private static final String USAGE = """
        Consumes until stdin ends or SIGTERM arrives, then shuts down cleanly. Prints a JSON object
        a line: "started" with the client id, "assigned" with its queues whenever they change,
        "message" as each handler call ends, and "stopped" with the number acknowledged.
          --group NAME            required
          --topic NAME            required; repeatable
          --filter TAGS           default *
          --sql EXPRESSION
          --from WHERE            first (default), last, or epoch milliseconds
          --orderly
          --broadcast
          --pop                   follow the mode that the broker holds (5.x only)
          --offset-dir FOLDER     where broadcasting keeps its offsets
          --strategy NAME         average (default), circle or consistent-hash
          --rebalance-ms N        the time between rebalances (default 20000)
          --threads N             default 4
          --sleep-ms N            the time that a handler call takes
          --fail-every N          fail the messages whose number is a multiple of N...
          --fail-times N          ...on their first N deliveries (default 1)
          --max-reconsume N       retries before a message is dead-lettered
          --quiet                 print no "message" lines
          --trace                 send consume traces
          --count N               stop once N messages are acknowledged, and ignore stdin
        """ + Driver.CONNECTION_USAGE;

    private final Options options;
    private final DefaultMQPushConsumer consumer;
    private final AtomicLong acknowledged = new AtomicLong();

    private Consumer(Options options) throws Exception {
        this.options = options;
        if (options.has("offset-dir")) {
            System.setProperty("rocketmq.client.localOffsetStoreDir", options.required("offset-dir"));
        }
        System.setProperty("rocketmq.client.rebalance.waitInterval", options.text("rebalance-ms", "20000"));
        consumer = new DefaultMQPushConsumer(
            options.required("group"), Driver.credentials(options), strategy(), options.has("trace"), null);
        Driver.configure(consumer, options);
        consumer.setConsumeThreadMin(options.integer("threads", 4));
        consumer.setConsumeThreadMax(options.integer("threads", 4));
        consumer.setMaxReconsumeTimes(options.integer("max-reconsume", -1));
        consumer.setAwaitTerminationMillisWhenShutdown(30_000);
        if (options.has("broadcast")) {
            broadcast();
        }
        if (options.has("pop")) {
            // By reflection, because 4.9 lacks it.
            DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
        }
        startFrom(options.text("from", "first"));
        options.required("topic");
        for (String topic : options.all("topic")) {
            consumer.subscribe(topic, options.has("sql")
                ? MessageSelector.bySql(options.required("sql"))
                : MessageSelector.byTag(options.text("filter", "*")));
        }
        if (options.has("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                handle(messages.get(0), context.getMessageQueue())
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                handle(messages.get(0), context.getMessageQueue())
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
    }

    public static void main(String[] arguments) {
        Driver.run(() -> new Consumer(new Options(USAGE, arguments)).run());
    }

    private AllocateMessageQueueStrategy strategy() {
        String name = options.text("strategy", "average");
        return switch (name) {
            case "average" -> new AllocateMessageQueueAveragely();
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "consistent-hash" -> new AllocateMessageQueueConsistentHash();
            default -> throw new IllegalArgumentException("unknown strategy " + name);
        };
    }

    // By reflection, because MessageModel is in different packages in 4.9 and 5.x.
    private void broadcast() throws ReflectiveOperationException {
        Class<?> model = DefaultMQPushConsumer.class.getMethod("getMessageModel").getReturnType();
        Method setter = DefaultMQPushConsumer.class.getMethod("setMessageModel", model);
        setter.invoke(consumer, model.getField("BROADCASTING").get(null));
    }

    private void startFrom(String where) {
        switch (where) {
            case "first" -> consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            case "last" -> consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
            default -> {
                consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
                consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(Long.parseLong(where)));
            }
        }
    }

    private void run() throws Exception {
        CountDownLatch stop = options.has("count") ? new CountDownLatch(1) : Driver.stopRequest();
        consumer.start();
        Driver.report("started", consumer.buildMQClientId());
        List<Map<String, Object>> reported = List.of();
        while (acknowledged.get() < options.number("count", Long.MAX_VALUE) && !stop.await(50, TimeUnit.MILLISECONDS)) {
            List<Map<String, Object>> queues = assignedQueues();
            if (!queues.equals(reported)) {
                Driver.report("assigned", queues);
                reported = queues;
            }
        }
        consumer.shutdown();
        Driver.report("stopped", acknowledged.get());
    }

    // No supported call tells which queues a push consumer holds.
    @SuppressWarnings("deprecation")
    private List<Map<String, Object>> assignedQueues() {
        var held = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
        List<Map<String, Object>> queues = new ArrayList<>();
        for (MessageQueue queue : new TreeSet<>(held.keySet())) {
            queues.add(Map.of("topic", queue.getTopic(), "broker", queue.getBrokerName(), "queue_id", queue.getQueueId()));
        }
        return queues;
    }

    private boolean handle(MessageExt message, MessageQueue queue) {
        try {
            TimeUnit.MILLISECONDS.sleep(options.number("sleep-ms", 0));
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return false;
        }
        Long sequence = Bodies.sequence(message.getBody());
        boolean fails = options.has("fail-every")
            && sequence != null
            && sequence % options.number("fail-every", 1) == 0
            && message.getReconsumeTimes() < options.number("fail-times", 1);
        if (!options.has("quiet")) {
            report(message, queue, sequence, fails);
        }
        if (!fails) {
            acknowledged.incrementAndGet();
        }
        return !fails;
    }

    private static void report(MessageExt message, MessageQueue queue, Long sequence, boolean fails) {
        CRC32 crc = new CRC32();
        crc.update(message.getBody());
        Map<String, Object> line = new LinkedHashMap<>();
        line.put("topic", message.getTopic());
        line.put("broker", queue.getBrokerName());
        line.put("queue_id", message.getQueueId());
        line.put("offset", message.getQueueOffset());
        line.put("sequence", sequence);
        line.put("acknowledged", !fails);
        line.put("reconsume_times", message.getReconsumeTimes());
        line.put("id", message.getMsgId());
        line.put("offset_id", message instanceof MessageClientExt stored ? stored.getOffsetMsgId() : null);
        line.put("tag", message.getTags());
        line.put("keys", message.getKeys());
        line.put("born_ms", message.getBornTimestamp());
        line.put("store_ms", message.getStoreTimestamp());
        line.put("handled_us", ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()));
        line.put("body_length", message.getBody().length);
        line.put("body_crc", crc.getValue());
        line.put("properties", new HashMap<>(message.getProperties()));
        Driver.report("message", line);
    }
}
