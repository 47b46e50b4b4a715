import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** What the drivers share: connecting, reporting and stopping. */
final class Driver {
    static final String CONNECTION_USAGE = """
          --name-server ADDRESS   default: the cluster's
          --namespace NAME
          --access-key KEY        default: the administrator's, if the cluster has ACL
          --secret-key SECRET
          --instance NAME         the part of the client id after the @
        """;

    /** A driver's work. */
    interface Job {
        void run() throws Exception;
    }

    private static final CountDownLatch STOP = new CountDownLatch(1);
    private static final CountDownLatch FINISHED = new CountDownLatch(1);

    private Driver() {}

    /** Runs the job and ends the process, which the client's threads would keep alive. */
    static void run(Job job) {
        int status = 0;
        try {
            job.run();
        } catch (Exception | LinkageError failure) {
            failure.printStackTrace();
            status = 1;
        }
        FINISHED.countDown();
        Runtime.getRuntime().halt(status);
    }

    /** Turns SIGTERM and the end of stdin into a request to stop, which the job must honour. */
    static CountDownLatch stopRequest() {
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            STOP.countDown();
            try {
                FINISHED.await();
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }));
        new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException failure) {
                failure.printStackTrace();
            }
            STOP.countDown();
        }).start();
        return STOP;
    }

    static RPCHook credentials(Options options) {
        String key = options.text("access-key", System.getProperty("ringpull.access-key"));
        String secret = options.text("secret-key", System.getProperty("ringpull.secret-key"));
        return key == null ? null : new AclClientRPCHook(new SessionCredentials(key, secret));
    }

    // 5.x deprecates the namespace that prefixes names, but it is the one that brokers act on.
    @SuppressWarnings("deprecation")
    static void configure(ClientConfig client, Options options) {
        String address = options.text("name-server", System.getProperty("rocketmq.namesrv.addr"));
        client.setNamesrvAddr(Objects.requireNonNull(address, "no name server"));
        client.setMqClientApiTimeout(30_000);
        if (options.has("namespace")) {
            client.setNamespace(options.required("namespace"));
        }
        if (options.has("instance")) {
            client.setInstanceName(options.required("instance"));
        }
    }

    /** Prints one line, {"event": value}, and flushes it. */
    static void report(String event, Object value) {
        System.out.println(RemotingSerializable.toJson(Map.of(event, value), false));
    }
}
