#!lua flags=no-cluster,no-writes
return now_text
