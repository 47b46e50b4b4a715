import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.Compressor;
import org.apache.rocketmq.common.compression.CompressorFactory;

/**
 * Usage: Compress CODEC BYTES FILE. Compresses each BYTES of standard input with the producer's own
 * compressor and level, and writes the result to FILE after its length.
 */
public final class Compress {
    private Compress() {
    }

    public static void main(String[] arguments) throws IOException {
        Compressor compressor = CompressorFactory.getCompressor(CompressionType.of(arguments[0]));
        int level = new DefaultMQProducer().getCompressLevel();
        int size = Integer.parseInt(arguments[1]);
        try (DataOutputStream file = new DataOutputStream(new FileOutputStream(arguments[2]))) {
            for (byte[] body = System.in.readNBytes(size); body.length > 0; body = System.in.readNBytes(size)) {
                byte[] compressed = compressor.compress(body, level);
                file.writeInt(compressed.length);
                file.write(compressed);
            }
        }
        System.exit(0);
    }
}
