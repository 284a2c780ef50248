package standin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// s3Object is the URL of one, reached with the keys in the usual variables.
type s3Object string

func (o s3Object) get(ctx context.Context) ([]byte, error) {
	return o.send(ctx, http.MethodGet, nil)
}

func (o s3Object) put(ctx context.Context, data []byte) error {
	_, err := o.send(ctx, http.MethodPut, data)
	return err
}

func (o s3Object) send(ctx context.Context, method string, body []byte) ([]byte, error) {
	request := Must(http.NewRequestWithContext(ctx, method, string(o), bytes.NewReader(body)))
	checksum := fmt.Sprintf("%x", sha256.Sum256(body))
	request.Header.Set("X-Amz-Content-Sha256", checksum)
	keys := aws.Credentials{AccessKeyID: os.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY")}
	if err := signer.NewSigner().SignHTTP(ctx, keys, request, checksum, "s3", os.Getenv("AWS_REGION"), time.Now()); err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusOK:
		return io.ReadAll(response.Body)
	case response.StatusCode == http.StatusNotFound && method == http.MethodGet:
		return nil, nil
	}
	return nil, fmt.Errorf("S3 answered %s", response.Status)
}
