import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A driver's command line. Its usage text declares the options: "--flag" or "--name VALUE". */
final class Options {
    private static final Pattern DECLARATION = Pattern.compile("(?m)^ *--([a-z-]+)( [A-Z])?");

    private final Map<String, Boolean> takesValue = new HashMap<>();
    private final Map<String, List<String>> given = new HashMap<>();

    Options(String usage, String[] arguments) {
        for (Matcher found = DECLARATION.matcher(usage); found.find(); ) {
            takesValue.put("--" + found.group(1), found.group(2) != null);
        }
        for (int i = 0; i < arguments.length; i++) {
            String name = arguments[i];
            if (name.equals("--help")) {
                System.out.print(usage);
                System.exit(0);
            }
            if (!takesValue.containsKey(name)) {
                throw new IllegalArgumentException("unknown option " + name + "; see --help");
            }
            if (takesValue.get(name) && ++i == arguments.length) {
                throw new IllegalArgumentException(name + " needs a value");
            }
            given.computeIfAbsent(name.substring(2), key -> new ArrayList<>()).add(arguments[i]);
        }
    }

    boolean has(String name) {
        return given.containsKey(name);
    }

    List<String> all(String name) {
        return given.getOrDefault(name, List.of());
    }

    String text(String name, String fallback) {
        return has(name) ? all(name).get(all(name).size() - 1) : fallback;
    }

    String required(String name) {
        if (!has(name)) {
            throw new IllegalArgumentException("--" + name + " is required");
        }
        return text(name, null);
    }

    long number(String name, long fallback) {
        return has(name) ? Long.parseLong(required(name)) : fallback;
    }

    int integer(String name, int fallback) {
        return Math.toIntExact(number(name, fallback));
    }
}
