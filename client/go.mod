module spoor/client

go 1.27.0
