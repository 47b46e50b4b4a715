import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** The handler's work, the same in every language. */
final class Tally {
    private static final long ODD = 0x5851F42D4C957F2DL;

    final int count;
    private final int warm;
    private final long sleepNs;
    private final long[] latenciesNs;
    private final AtomicLong total = new AtomicLong();

    /** Takes the handler's arguments, and reports that the client is about to be created. */
    Tally(Job job) {
        count = Integer.parseInt(job.require("count"));
        warm = Integer.parseInt(job.require("warm"));
        sleepNs = job.take("sleep-ms", 0) * 1_000_000L;
        latenciesNs = new long[job.flag("timed") ? count : 0];
        mark(0);
    }

    boolean isTimed() {
        return latenciesNs.length > 0;
    }

    boolean isEmpty() {
        return total.get() == 0;
    }

    void record(byte[] bytes) {
        long enteredNs = isTimed() ? nowNs() : 0;
        ByteBuffer body = ByteBuffer.wrap(bytes);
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

    /** Counts messages that are checked elsewhere. */
    void skip(int messages) {
        total.addAndGet(messages);
    }

    void report() {
        long sum = total.get();
        System.out.printf("{\"count\":%d,\"checksum\":%d,\"latencies_ns\":%s}%n",
            (int) sum, sum >>> 32, Arrays.toString(latenciesNs));
    }

    static long nowNs() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000 + now.getNano();
    }

    private static void mark(int seen) {
        long atNs = nowNs();
        System.out.println(new StringBuilder("{\"seen\":").append(seen).append(",\"at_ns\":").append(atNs).append('}'));
    }
}
