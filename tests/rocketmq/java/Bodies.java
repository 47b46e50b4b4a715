import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** Bodies that start with a sequence number: 8 bytes big-endian, or decimal digits. */
final class Bodies {
    private Bodies() {}

    /** After the number, the byte at index i is letter (sequence + i) mod 26 of the alphabet. */
    static byte[] make(long sequence, int size, boolean text) {
        byte[] number = text
            ? Long.toString(sequence).getBytes(StandardCharsets.US_ASCII)
            : ByteBuffer.allocate(Long.BYTES).putLong(sequence).array();
        byte[] body = new byte[Math.max(size, number.length)];
        System.arraycopy(number, 0, body, 0, number.length);
        int letter = (int) ((sequence + number.length) % 26);
        for (int i = number.length; i < body.length; i++) {
            body[i] = (byte) ('a' + letter);
            letter = letter == 25 ? 0 : letter + 1;
        }
        return body;
    }

    /** The sequence number, or null if the body starts with none. */
    static Long sequence(byte[] body) {
        if (body.length >= Long.BYTES && body[0] == 0) {
            return ByteBuffer.wrap(body).getLong();
        }
        int digits = 0;
        while (digits < Math.min(body.length, 18) && body[digits] >= '0' && body[digits] <= '9') {
            digits++;
        }
        return digits == 0 ? null : Long.valueOf(new String(body, 0, digits, StandardCharsets.US_ASCII));
    }
}
