import java.io.Closeable;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** A running producer. The tally counts each message when its receipt comes. */
final class Sender implements Closeable {
    private static final long LONE_PAUSE_NS = 100_000;

    private final Tally tally;
    private final String topic;
    private final byte[] template;
    /** How many messages the program itself puts in one call. */
    private final int listSize;
    /** A permit for each message that may await its receipt. */
    private final Semaphore window;
    private final DefaultMQProducer producer;
    private final Thread thread = new Thread(this::sendAll, "sender");

    Sender(Job job, Tally tally) throws MQClientException {
        this.tally = tally;
        topic = job.require("topic");
        template = new byte[job.take("send", 0)];
        Arrays.fill(template, (byte) 'x');
        listSize = Math.max(1, job.take("list-bytes", 0) / template.length);
        window = new Semaphore(Math.max(listSize, job.take("window-bytes", 1 << 20) / template.length));
        producer = new DefaultMQProducer(job.require("group"));
        producer.setNamesrvAddr(job.require("name-server"));
        producer.setSendMsgTimeout(Peer.TIMEOUT_MS);
        producer.setMqClientApiTimeout(Peer.TIMEOUT_MS);
        job.apply("callback-threads", producer::setClientCallbackExecutorThreads);
        job.apply("batch-bytes", bytes -> {
            producer.setAutoBatch(true);
            producer.batchMaxBytes(bytes);
        });
        job.finish();
        producer.start();
        // Sends that begin together would otherwise all wait for the route, and some give up.
        producer.fetchPublishMessageQueues(topic);
        thread.start();
    }

    private Message message(int sequence) {
        byte[] body = template.clone();
        for (int at = 0; at < 8; at++) {
            body[at] = (byte) Character.forDigit(sequence >>> 28 - 4 * at & 15, 16);
        }
        if (tally.isTimed()) {
            ByteBuffer.wrap(body).putLong(8, Tally.nowNs());
        }
        return new Message(topic, body);
    }

    private void sendAll() {
        try {
            for (int next = 0; next < tally.count; ) {
                List<Message> messages = new ArrayList<>(listSize);
                while (messages.size() < listSize && next < tally.count) {
                    messages.add(message(next++));
                }
                window.acquire(messages.size());
                Receipt receipt = new Receipt(messages);
                if (tally.isTimed()) {
                    receipt.onSuccess(producer.send(messages.get(0)));
                    LockSupport.parkNanos(LONE_PAUSE_NS);
                } else if (listSize == 1) {
                    producer.send(messages.get(0), receipt);
                } else {
                    producer.send(messages, receipt);
                }
            }
        } catch (Exception error) {
            fail(error);
        }
    }

    private static void fail(Object cause) {
        System.err.println("a send failed: " + cause);
        Runtime.getRuntime().halt(1);
    }

    private final class Receipt implements SendCallback {
        private final List<Message> messages;

        Receipt(List<Message> messages) {
            this.messages = messages;
        }

        @Override
        public void onSuccess(SendResult result) {
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                fail(result.getSendStatus());
            }
            for (Message message : messages) {
                tally.record(message.getBody());
            }
            window.release(messages.size());
        }

        @Override
        public void onException(Throwable error) {
            fail(error);
        }
    }

    @Override
    public void close() {
        producer.shutdown();
    }
}
