package main

import (
	"context"
	"fmt"

	"github.com/berth/berth/test/testbed"
)

// postgres starts PostgreSQL for the life of the lab, and returns the URL of an empty database.
func (l *lab) postgres() (string, error) {
	server, err := testbed.StartPostgres()
	if err != nil {
		return "", err
	}
	l.onClose(func() error {
		server.Close()
		return nil
	})
	return server.CreateDatabase()
}

func placementsOnPostgres(ctx context.Context, l *lab) error {
	database, err := l.postgres()
	if err != nil {
		return err
	}
	fmt.Print("\nOn PostgreSQL, which shares the machine too:")
	return placeWith(ctx, l, "--database", database)
}
