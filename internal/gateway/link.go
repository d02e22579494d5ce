package gateway

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
)

// A Link is a protocol that shares the port, for clients that ask for it by name
// in their TLS handshake.
type Link struct {
	Protocol string
	TLS      *tls.Config
	// Serve has the connection until it returns, which it must once the context has ended.
	Serve func(context.Context, *tls.Conn)
}

func (l Link) attach(ctx context.Context, server *http.Server) {
	config := l.TLS.Clone()
	config.NextProtos = []string{l.Protocol}
	others := server.TLSConfig.GetConfigForClient
	server.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, l.Protocol) {
			return config, nil
		}
		if others != nil {
			return others(hello)
		}
		return nil, nil
	}
	server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		l.Protocol: func(_ *http.Server, conn *tls.Conn, _ http.Handler) { l.Serve(ctx, conn) },
	}
	server.Protocols = new(http.Protocols) // else having a TLSNextProto turns HTTP/2 off
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
}
