// A crypto/tls server for `compare`, with the flags and backends of the Rust peers.
// It does without net/http, so that what is measured is the TLS stack.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"io"
	"log"
	"net"
	"os"
)

const (
	copyBuffer = 64 * 1024
	ok         = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
)

func main() {
	listen := flag.String("listen", "", "address to listen on")
	certFile := flag.String("cert-file", "", "certificate")
	keyFile := flag.String("key-file", "", "private key")
	clientCAFile := flag.String("client-ca-file", "", "require a client certificate from this CA")
	backend := flag.String("backend", "builtin:ok", "builtin:ok, builtin:echo or IP:PORT")
	flag.Parse()

	config := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(*certFile, *keyFile))}}
	if *clientCAFile != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM(must(os.ReadFile(*clientCAFile)))
	}
	listener := must(tls.Listen("tcp", *listen, config))
	for {
		go serve(must(listener.Accept()), *backend)
	}
}

func serve(client net.Conn, backend string) {
	defer client.Close()
	switch backend {
	case "builtin:ok":
		head := make([]byte, 0, 1024)
		for !bytes.HasSuffix(head, []byte("\r\n\r\n")) {
			n, err := client.Read(head[len(head):cap(head)])
			if err != nil || n == 0 {
				return
			}
			head = head[:len(head)+n]
		}
		io.WriteString(client, ok)
	case "builtin:echo":
		pipe(client, client)
	default:
		server, err := net.Dial("tcp", backend)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			pipe(server, client)
			server.(*net.TCPConn).CloseWrite()
		}()
		pipe(client, server)
	}
}

// The wrappers hide ReadFrom and WriteTo, which would make CopyBuffer ignore the buffer.
func pipe(to io.Writer, from io.Reader) {
	io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, copyBuffer))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
