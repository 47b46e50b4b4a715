import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMachineRoomNearby;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByMachineRoom;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Answers allocation cases with Apache's own strategies, one line for each line of stdin.
 *
 * <p>A case has five columns, separated by tabs: the strategy, its argument, our id, the members and
 * the queues. In a list each item ends with a comma; a queue is topic/broker/id. Lists come unsorted.
 * The answer is the strategy's name, a tab, and our queues or "error".
 */
public final class AllocationOracle {
    private static final String NEARBY = "nearby-";

    /** A room is the first character of a name. A name that starts with "?" has none. */
    private static final class Initials implements AllocateMachineRoomNearby.MachineRoomResolver {
        @Override
        public String brokerDeployIn(MessageQueue queue) {
            return consumerDeployIn(queue.getBrokerName());
        }

        @Override
        public String consumerDeployIn(String id) {
            return id.isEmpty() || id.startsWith("?") ? "" : Character.toString(id.codePointAt(0));
        }
    }

    private AllocationOracle() {}

    public static void main(String[] arguments) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            output.println(answer(line.split("\t", -1)));
        }
        output.flush();
    }

    private static String answer(String[] columns) {
        AllocateMessageQueueStrategy strategy = strategy(columns[0], columns[1]);
        List<String> members = items(columns[3]);
        List<MessageQueue> queues = queues(columns[4]);
        Collections.sort(members);
        Collections.sort(queues);
        try {
            return strategy.getName() + "\t" + strategy.allocate("g", columns[2], queues, members)
                .stream()
                .map(q -> q.getTopic() + "/" + q.getBrokerName() + "/" + q.getQueueId() + ",")
                .collect(Collectors.joining());
        } catch (IllegalArgumentException refused) {
            return strategy.getName() + "\terror";
        }
    }

    private static AllocateMessageQueueStrategy strategy(String kind, String argument) {
        if (kind.startsWith(NEARBY)) {
            var inner = strategy(kind.substring(NEARBY.length()), argument);
            return new AllocateMachineRoomNearby(inner, new Initials());
        }
        return switch (kind) {
            case "average" -> new AllocateMessageQueueAveragely();
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "hash" -> new AllocateMessageQueueConsistentHash(Integer.parseInt(argument));
            case "weak" -> new AllocateMessageQueueConsistentHash(
                Integer.parseInt(argument), key -> key.hashCode() % 50);
            case "configured" -> {
                var configured = new AllocateMessageQueueByConfig();
                configured.setMessageQueueList(queues(argument));
                yield configured;
            }
            case "room" -> {
                var room = new AllocateMessageQueueByMachineRoom();
                room.setConsumeridcs(new HashSet<>(items(argument)));
                yield room;
            }
            default -> throw new IllegalStateException("no strategy " + kind);
        };
    }

    private static List<String> items(String list) {
        List<String> items = new ArrayList<>(List.of(list.split(",", -1)));
        items.remove(items.size() - 1);
        return items;
    }

    private static List<MessageQueue> queues(String list) {
        return items(list).stream()
            .map(item -> item.split("/", -1))
            .map(parts -> new MessageQueue(parts[0], parts[1], Integer.parseInt(parts[2])))
            .collect(Collectors.toCollection(ArrayList::new));
    }
}
