import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.exception.MQClientException;

/**
 * The Apache RocketMQ Java client as a contestant. perf/README.md gives the protocol.
 * After its first job it reads more from standard input, one a line, so that the JIT stays warm.
 */
public final class Peer {
    /** On a busy machine a new JVM can need more than the usual 3 s for a request. */
    static final int TIMEOUT_MS = 15_000;

    private Peer() {
    }

    public static void main(String[] arguments) throws IOException, MQClientException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        run(new Job(arguments), input);
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            run(new Job(line.split("\t")), input);
        }
        System.exit(0);
    }

    private static void run(Job job, BufferedReader input) throws IOException, MQClientException {
        Tally tally = new Tally(job);
        Closeable client = job.has("send") ? new Sender(job, tally) : new Receiver(job, tally);
        input.readLine();
        client.close();
        // Collect now, so that this run's garbage is not charged to the next.
        System.gc();
        tally.report();
    }
}
