from sleepjax.io.encoding import check_read_alike as check_read_alike  # FORWARD
from sleepjax.io.encoding import check_same_encoding as check_same_encoding  # FORWARD
from sleepjax.io.encoding import encode_rows as encode_rows  # FORWARD
