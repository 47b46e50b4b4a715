import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.IntConsumer;

/** The key=value arguments of one run. */
final class Job {
    private final Map<String, String> values = new HashMap<>();

    Job(String[] arguments) {
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            values.put(pair[0], pair[1]);
        }
    }

    boolean has(String key) {
        return values.containsKey(key);
    }

    String take(String key, String otherwise) {
        return has(key) ? values.remove(key) : otherwise;
    }

    int take(String key, int otherwise) {
        return has(key) ? Integer.parseInt(values.remove(key)) : otherwise;
    }

    boolean flag(String key) {
        return Boolean.parseBoolean(values.remove(key));
    }

    String require(String key) {
        return Objects.requireNonNull(values.remove(key), key + " is missing");
    }

    void apply(String key, IntConsumer setter) {
        if (has(key)) {
            setter.accept(take(key, 0));
        }
    }

    /** Refuses what nobody took, so that a misspelt setting is not measured as if it applied. */
    void finish() {
        if (!values.isEmpty()) {
            throw new IllegalArgumentException("unknown settings " + values.keySet());
        }
    }
}
