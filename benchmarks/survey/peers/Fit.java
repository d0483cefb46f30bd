import java.io.*;
import java.nio.*;
import java.nio.file.*;
import java.util.Arrays;
import weka.classifiers.Classifier;
import weka.core.*;

/** Loads bags. Then, for each line of input, fits on the first of them and prints a class for each of all. */
public class Fit {
    public static void main(String[] args) throws Exception {
        ByteBuffer file = ByteBuffer.wrap(Files.readAllBytes(Path.of(args[0]))).order(ByteOrder.nativeOrder());
        int nBags = file.getInt(), nTrain = file.getInt(), width = file.getInt(), nClasses = file.getInt();
        FastVector features = new FastVector(), columns = new FastVector();
        for (int at = 0; at < width; at++) features.addElement(new Attribute("f" + at));
        Instances empty = new Instances("bag", features, 0);
        columns.addElement(nominal("id", nBags));
        columns.addElement(new Attribute("bag", empty));
        columns.addElement(nominal("class", nClasses));
        Instances bags = new Instances("bags", columns, nBags);
        bags.setClassIndex(2);
        for (int id = 0; id < nBags; id++) {
            int size = file.getInt(), label = file.getInt();
            Instances bag = new Instances(empty, size);
            for (int row = 0; row < size; row++) {
                double[] values = new double[width];
                for (int at = 0; at < width; at++) values[at] = file.getFloat();
                bag.add(new Instance(1, values));
            }
            bags.add(new Instance(1, new double[] {id, bags.attribute(1).addRelation(bag), label}));
        }
        PrintStream answers = System.out;
        System.setOut(new PrintStream(OutputStream.nullOutputStream()));
        answers.println("ready");
        for (BufferedReader input = new BufferedReader(new InputStreamReader(System.in)); input.readLine() != null;) {
            Classifier model = Classifier.forName(args[1], Arrays.copyOfRange(args, 2, args.length));
            model.buildClassifier(new Instances(bags, 0, nTrain));
            StringBuilder classes = new StringBuilder();
            for (int id = 0; id < nBags; id++) classes.append((int) model.classifyInstance(bags.instance(id)) + " ");
            answers.println(classes);
        }
    }

    static Attribute nominal(String name, int count) {
        FastVector values = new FastVector();
        for (int at = 0; at < count; at++) values.addElement("" + at);
        return new Attribute(name, values);
    }
}
