// Usage: client PORT CA_FILE NEWEST_VERSION [IDENTITY_FILE]
package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
)

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(os.Args[2])))
	config := &tls.Config{ServerName: "a.test", RootCAs: roots, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	if os.Args[3] == "TLSv1.2" {
		config.MaxVersion = tls.VersionTLS12
	}
	for _, file := range os.Args[4:] {
		config.Certificates = append(config.Certificates, must(tls.LoadX509KeyPair(file, file)))
	}
	for i := 0; i < 2; i++ {
		connection := must(tls.Dial("tcp", "127.0.0.1:"+os.Args[1], config))
		must(io.WriteString(connection, "GET / HTTP/1.0\r\n\r\n"))
		must(io.Copy(os.Stdout, connection))
		connection.Close()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
