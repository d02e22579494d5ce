package store

import (
	"errors"

	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

// NoRoom reports whether SQLite failed because it could not make one of its files larger.
func NoRoom(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code() == sqlitelib.SQLITE_FULL || failure.Code() == sqlitelib.SQLITE_IOERR_SHMSIZE)
}
