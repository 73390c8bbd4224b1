import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

/** Threads that use the native heap, through direct buffers and zlib, and a child process. */
public class Work {
  static ByteBuffer roundTrip(int round) {
    byte[] bytes = new byte[round * 300];
    new Random(round).nextBytes(bytes);
    ByteBuffer packed = ByteBuffer.allocateDirect(bytes.length + 1000);
    Deflater deflater = new Deflater(Deflater.BEST_SPEED);
    deflater.setInput(bytes);
    deflater.finish();
    deflater.deflate(packed);
    deflater.end();

    byte[] unpacked = new byte[bytes.length];
    Inflater inflater = new Inflater();
    inflater.setInput(packed.flip());
    try {
      inflater.inflate(unpacked);
    } catch (java.util.zip.DataFormatException error) {
      throw new AssertionError(error);
    }
    inflater.end();
    if (!Arrays.equals(bytes, unpacked)) throw new AssertionError("round " + round);
    return packed;
  }

  public static void main(String[] arguments) throws Exception {
    List<ByteBuffer> kept = IntStream.rangeClosed(1, 450).parallel().mapToObj(Work::roundTrip).toList();
    if (new ProcessBuilder("true").start().waitFor() != 0) throw new AssertionError("child");
    System.gc();
    System.out.println("paused");
    System.in.read();
    System.out.println(kept.size());
  }
}
