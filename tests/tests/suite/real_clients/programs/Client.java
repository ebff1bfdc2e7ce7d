import java.io.ByteArrayInputStream;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** Usage: Client PORT CA_FILE NEWEST_VERSION [IDENTITY_FILE] */
public class Client {
    public static void main(String[] args) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        store.setCertificateEntry("ca", certificate(args[1]));
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var password = new char[0];
        if (args.length > 3) {
            var key = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(block(args[3], "PRIVATE KEY")));
            store.setKeyEntry("identity", key, password, new Certificate[] {certificate(args[3])});
        }
        var keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        keys.init(store, password);
        var context = SSLContext.getInstance(args[2]);
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);

        int port = Integer.parseInt(args[0]);
        for (int round = 0; round < 2; round++) {
            var tcp = new Socket("127.0.0.1", port);
            try (var tls = (SSLSocket) context.getSocketFactory().createSocket(tcp, "a.test", port, true)) {
                var parameters = tls.getSSLParameters();
                parameters.setEndpointIdentificationAlgorithm("HTTPS");
                tls.setSSLParameters(parameters);
                tls.getOutputStream().write("GET / HTTP/1.0\r\n".getBytes());
                if (tls.getSession().getProtocol().equals("TLSv1.3")) {
                    // On an open connection this is a key update.
                    tls.startHandshake();
                }
                tls.getOutputStream().write("\r\n".getBytes());
                tls.getInputStream().transferTo(System.out);
            }
        }
    }

    private static Certificate certificate(String file) throws Exception {
        var der = new ByteArrayInputStream(block(file, "CERTIFICATE"));
        return CertificateFactory.getInstance("X.509").generateCertificate(der);
    }

    private static byte[] block(String file, String label) throws Exception {
        var afterLabel = Files.readString(Path.of(file)).split("-----BEGIN " + label + "-----")[1];
        return Base64.getMimeDecoder().decode(afterLabel.split("-----END")[0]);
    }
}
