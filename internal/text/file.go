package text

import (
	"fmt"
	"io"
	"os"
	"strings"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize bounds a file of settings, secrets, certificates or keys.
const maxFileSize = 1 << 20

// ReadFile gives a text file of at most 1 MiB as UTF-8 with \n line ends, however it was saved.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(f, path, maxFileSize)
}

// Read is ReadFile for any source, with a limit in bytes that is a whole number of MiB.
func Read(r io.Reader, name string, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, limit>>20)
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(Decode(data)))), nil
}

// Decode gives text as UTF-8 with no byte-order mark.
func Decode(data []byte) []byte {
	decoded, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	if err != nil {
		return data
	}
	return decoded
}
